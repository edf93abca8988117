# Short names for CMake's presets. Plain CMake works without this file.

# One that builds in build/: default or strict.
PRESET ?= default
JOBS ?= $(shell nproc)

BUILD_PACKAGES := g++ cmake ninja-build ccache libboost-dev nlohmann-json3-dev libcli11-dev \
  zlib1g-dev libstb-dev libwebp-dev libprotozero-dev libgtest-dev libgmock-dev glslang-tools libvulkan-dev
TEST_PACKAGES := qemu-user dataset-fashion-mnist

WINDOWS_PACKAGES := g++-mingw-w64-x86-64-posix libz-mingw-w64-dev googletest python3 qemu-user wine wine64

.PHONY: build compare demo macos test windows

build:
	cmake --preset $(PRESET)
	cmake --build build --parallel $(JOBS)

demo:
	@tools/install-packages.sh $(BUILD_PACKAGES)
	cmake --preset $(PRESET)
	cmake --build build --parallel $(JOBS) --target backplane_demo
	build/bin/backplane_demo examples/demo

test:
	@tools/install-packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES)
	$(MAKE) build
	ctest --test-dir build --parallel $(JOBS) --output-on-failure --output-junit results.xml
	@echo "Skipped for want of a GPU: $$(grep -c 'needs a GPU' build/results.xml) tests"

windows:
	@tools/install-packages.sh $(BUILD_PACKAGES) $(WINDOWS_PACKAGES)
	cmake --preset windows
	cmake --build build-windows --parallel $(JOBS)
	tools/wine.sh --start
	ctest --test-dir build-windows --parallel $(JOBS) --output-on-failure; \
	  status=$$?; tools/wine.sh --stop; exit $$status
	cpack --config build-windows/CPackConfig.cmake

macos:
	@tools/install-packages.sh $(BUILD_PACKAGES)
	JOBS=$(JOBS) bash .ci/macos.sh

compare:
	@tools/install-packages.sh $(BUILD_PACKAGES) libbenchmark-dev python3-venv time
	cmake --preset $(PRESET) -DBACKPLANE_BUILD_BENCHMARKS=ON
	cmake --build build --parallel $(JOBS) --target compare_programs
	python3 -m venv build/compare/venv
	build/compare/venv/bin/pip install --quiet --requirement bench/compare/requirements.txt
	build/compare/venv/bin/python bench/compare/compare.py --write docs/performance.md
	if build/bin/backplane doctor --require cuda >/dev/null 2>&1; then \
	  build/compare/venv/bin/python bench/gpu/sweep.py build && \
	  build/compare/venv/bin/python bench/compare/gpu.py build; fi
