# The tests' packages need the Python of .python-version. The demo runs on a later one too.
PYTHON ?= $(or $(shell command -v python$(file < .python-version) || command -v python3.15),python3)
BIN := .venv/bin

# These tests can share the cores. The others compare measured times with known ones, and so run alone.
UNTIMED := tests/formats tests/report tests/scale tests/test_cli.py tests/test_docs.py tests/test_format_1.py \
	tests/amd/test_rocprof_formats.py \
	$(addprefix tests/audit/test_,rules.py scaling_findings.py) \
	$(addprefix tests/bench/test_,job_scripts.py statistics.py stored_results.py suites.py) \
	$(addprefix tests/gpu/test_gpu_,ceilings.py collectives.py faults.py kernels.py probe.py tables.py) \
	$(addprefix tests/harm/test_,data_races.py exit_codes.py failures.py other_runtimes.py signals.py symbol_versions.py writer.py) \
	$(addprefix tests/roofline/test_,counting.py machine.py placement.py) \
	$(addprefix tests/run/test_,binaries.py builds.py io.py launch.py launches.py mpi_calls.py stored_runs.py) \
	$(addprefix tests/trace/test_,encodings.py gpu_dependencies.py jit.py kernels.py patterns.py scratch.py trace_formats.py)

.PHONY: demo test lint native system-packages

# The tests start the command hundreds of times, so it is compiled first even where Python may write no bytecode.
test: system-packages lint native .venv/mpis/installed .venv/sysroots/installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(UNTIMED)
	$(BIN)/pytest $(addprefix --ignore=,$(UNTIMED))

# In an environment of its own, because the MPICH wheel would hide the system's MPI from the tests.
demo: .venv-demo/installed
	.venv-demo/bin/hpcaudit demo

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rebuilds the C parts in place, with warnings as errors.
native: .venv/dev
	$(BIN)/python src/hpcaudit/probe/build.py src/hpcaudit/_native -Werror

system-packages:
	scripts/install-debian-packages $$(sed 's/#.*//' tests/debian-packages.txt)

$(BIN)/pip .venv-demo/bin/pip:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/install-debian-packages python3-venv
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv-demo/installed: pyproject.toml $(shell find src/hpcaudit/probe -name '*.[ch]') | .venv-demo/bin/pip
	.venv-demo/bin/pip install --quiet --editable '.[demo]'
	touch $@

# More MPIs to test with, each in a prefix of its own. Intel's exist for x86-64 only.
.venv/mpis/installed: | $(BIN)/pip
	$(call install_mpi,openmpi5,'openmpi>=5')
	$(call install_mpi,mpich5,'mpich>=5')
	[ "$$(uname -m)" != x86_64 ] || $(call install_mpi,intel,impi-rt impi-devel intel-openmp)
	touch $@
install_mpi = $(BIN)/pip install --quiet --ignore-installed --no-deps --prefix .venv/mpis/$(1) $(2)

# The glibc of RHEL 8, and the oldest one that the probe supports.
.venv/sysroots/installed: | .venv/dev
	$(BIN)/python scripts/install-sysroots.py .venv/sysroots 2.28 2.17
	touch $@
