PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

KERNEL := shardfmt/kernel/native.abi3.so
COMPILE := SHARDFMT_KERNEL=c $(BIN)/python setup.py --quiet build_ext --force
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -Werror
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -fno-wrapv

# Two processes, whatever the cores: each loads both frameworks, and many tests start more.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
DAMAGE_TESTS := tests/safety/test_damage.py tests/safety/test_damage_in_loaders.py tests/safety/test_absurd.py
TABLE_TESTS := tests/load/test_stack.py tests/convert/pack/test_min_count.py tests/convert/sources/test_tables.py
FORMAT_TESTS := tests/conformance tests/released tests/test_round_trips.py
IMAGE_TESTS := tests/load/test_vision.py tests/load/test_augment.py tests/load/test_vision_targets.py tests/media/test_image.py

.PHONY: demo test test-vision sanitize lint bench clean

demo test test-vision sanitize bench: export SHARDFMT_KERNEL = c

demo: $(KERNEL)
	$(BIN)/shardfmt --version
	$(BIN)/python examples/digits.py data/digits
	$(BIN)/shardfmt pack data/digits/train.npz -o data/digits/train --overwrite
	$(BIN)/shardfmt pack data/digits/test.npz -o data/digits/test --overwrite
	$(BIN)/shardfmt info data/digits/train
	$(BIN)/shardfmt verify data/digits/train
	$(BIN)/python examples/train_torch.py data/digits/train data/digits/test --epochs 30
	$(BIN)/python examples/train_keras.py data/digits/train data/digits/test --epochs 30

test: lint $(KERNEL)
	$(PYTEST)
	SHARDFMT_KERNEL=numpy $(PYTEST) tests/read tests/write $(DAMAGE_TESTS) $(FORMAT_TESTS) $(TABLE_TESTS) $(IMAGE_TESTS)

# torchvision needs another PyTorch than the other tests use. This downloads a ResNet-18.
test-vision: $(VENV)-bench/ready $(KERNEL)
	$(VENV)-bench/bin/python -m pytest tests/media/test_torchvision*.py

# Needs GCC on Linux. It works on a copy, because a kernel built this way loads only after ASan's library.
# Python never frees some of its memory, so leaks are not reported. A report goes to stderr, which pytest must not hide.
sanitize: $(VENV)/ready
	rm -rf build/sanitize
	mkdir -p build/sanitize
	cp -R shardfmt adapters spec tests pyproject.toml build/sanitize
	CPPFLAGS="$(WARNINGS) $(SANITIZERS)" $(COMPILE) --build-lib build/sanitize --build-temp build/sanitize/objects
	cd build/sanitize && PYTHONPATH="$$PWD" PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		"$(abspath $(BIN))/pytest" --capture=sys tests/kernel/test_loops.py tests/kernel/test_hashes.py \
		tests/kernel/test_render.py tests/kernel/test_jpeg.py tests/write/test_compact.py $(DAMAGE_TESTS)

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)-bench/ready $(KERNEL)
	$(VENV)-bench/bin/python -m benchmarks.peers
	$(VENV)-bench/bin/python -m benchmarks.kernel
	$(VENV)-bench/bin/python -m benchmarks.images
	$(VENV)-bench/bin/python -m benchmarks.video
	$(BIN)/python -m benchmarks.cold_epoch
	$(BIN)/python -m benchmarks.views
	$(BIN)/python -m benchmarks.chats
	$(BIN)/python -m benchmarks.sound
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.packing
	$(VENV)-bench/bin/python -m benchmarks.converting
	$(BIN)/python -m benchmarks.table_sizes
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.remote

clean:
	rm -rf $(VENV) $(VENV)-bench build dist *.egg-info shardfmt/kernel/*.so .hypothesis .*_cache

# Built elsewhere and renamed, so that a running program keeps the kernel that it loaded.
$(KERNEL): $(wildcard shardfmt/kernel/*.[ch]) setup.py $(VENV)/ready
	CPPFLAGS="$(WARNINGS)" $(COMPILE) --build-lib build/kernel --build-temp build/kernel/objects
	rm -f shardfmt/kernel/native.cpython-*.so  # Python would prefer one that was built for its version alone.
	mv build/kernel/$@ $@

$(VENV)/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable . --requirement requirements-dev.txt
	touch $@

$(VENV)-bench/ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(VENV)-bench
	$(VENV)-bench/bin/python -m pip install --quiet --editable . --requirement benchmarks/requirements.txt
	$(VENV)-bench/bin/python -m pip install --quiet --no-deps mosaicml-streaming
	touch $@
