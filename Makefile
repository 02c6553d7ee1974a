# `make demo` and `make test` each create .env/ first, with whichever conda is at hand.
ENV := $(CURDIR)/.env
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))) $(MAMBA_EXE) $(CONDA_EXE))
IN_ENV := PATH="$(ENV)/bin:$$PATH"

.PHONY: demo test bench env

demo: env
	$(IN_ENV) vqa demo

test: env
	$(IN_ENV) ruff check .
	$(IN_ENV) ruff format --check .
	$(IN_ENV) mypy
	$(IN_ENV) lint-imports
	$(IN_ENV) pytest -n 2 --dist loadfile --no-loadscope-reorder

bench: env
	$(IN_ENV) python -m benchmarks

env: .env/.installed

.env/.created: environment.yml
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda; or use: pip install ."; exit 1; }
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
	touch $@

.env/.installed: .env/.created pyproject.toml
	"$(ENV)/bin/python" -m pip install --quiet --editable '.[dev]'
	touch $@
