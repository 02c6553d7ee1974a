# `make demo` and `make test` each create .env/ first, with whichever conda is at hand.
ENV := $(CURDIR)/.env
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))) $(MAMBA_EXE) $(CONDA_EXE))
IN_ENV := PATH="$(ENV)/bin:$$PATH"

.PHONY: demo test test-fast bench env again

demo: env
	$(IN_ENV) vqa demo

test: env
	$(IN_ENV) ruff check .
	$(IN_ENV) ruff format --check .
	$(IN_ENV) mypy
	$(IN_ENV) lint-imports
	$(IN_ENV) pytest -n 2 --dist loadfile --no-loadscope-reorder

test-fast: env
	$(IN_ENV) ruff check .
	$(IN_ENV) lint-imports
	$(IN_ENV) pytest -n 2 --dist loadfile -m "not slow"

bench: env
	$(IN_ENV) python -m benchmarks

env: .env/.installed

# `make env CUDA=12.9` installs the CUDA builds on a login node, which has no GPU to find.
ifdef CUDA
export CONDA_OVERRIDE_CUDA := $(CUDA)
.env/.created: $(if $(filter $(CUDA),$(shell cat .env/.created 2>/dev/null)),,again)
endif

.env/.created: environment.yml
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda; or use: pip install ."; exit 1; }
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
	echo $(CUDA) > $@

.env/.installed: .env/.created pyproject.toml
	"$(ENV)/bin/python" -m pip install --quiet --editable '.[dev]'
	touch $@
