# uv builds the environment from uv.lock. Where uv is absent, a private copy is installed under .tools.
UV := $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --locked
SHARED ?= ../shared

.PHONY: api examples demo test lint validate bench notebooks

demo: | $(UV)
	$(RUN) foes-bayes demo --out out/demo --overwrite

test: | $(UV)
	$(RUN) pytest -n auto --maxprocesses 4 --dist loadfile

lint: | $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

validate: | $(UV)
	$(RUN) pytest tests -m validate --durations=10 "--shared=$(SHARED)" $(if $(ONLY),-k "$(ONLY)")

bench: | $(UV)
	$(RUN) --group bench python -m benchmarks "--shared=$(SHARED)" $(ONLY)

examples: | $(UV)
	$(RUN) pytest -m examples -n auto --maxprocesses 4

api: | $(UV)
	$(RUN) python docs/build_api.py

notebooks: | $(UV)
	$(RUN) jupyter execute --timeout 600 --inplace notebooks/*.ipynb

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/python -m pip install --quiet uv
