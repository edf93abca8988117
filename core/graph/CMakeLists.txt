target_sources(backplane_core PRIVATE
  builder.cpp composites.cpp draft.cpp empty_inputs.cpp expansion.cpp lowering.cpp operators.cpp
  shape_rules.cpp)
