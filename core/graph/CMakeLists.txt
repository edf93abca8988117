target_sources(backplane_core PRIVATE
  builder.cpp composites.cpp draft.cpp empty_inputs.cpp expansion.cpp lowering.cpp operators.cpp
  quantized_composites.cpp recurrent_composite.cpp shape_rules.cpp training_norms.cpp)
