.DELETE_ON_ERROR:

PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# By file, because tests in one file share trained models and servers. tests/conftest.py orders the files.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# Every Airflow task is a new process, and without bytecode each would compile its imports again.
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: install run test test-cluster lint bench secrets screenshots docs constraints

install: .venv/installed

$(UV):
	@$(PYTHON) -c "import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit( \
		'temporec needs Python 3.11, 3.12 or 3.13, not %d.%d. Name one: make PYTHON=python3.13' % sys.version_info[:2])"
	@$(PYTHON) -c "import platform as p, sys; p.system() == 'Linux' or (p.system(), p.machine()) == ('Darwin', 'arm64') \
		or sys.exit('temporec needs Linux, or macOS with a Python for Apple silicon. Elsewhere, see docs/deployment.md.')"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --editable '.[demo,embeddings]' --group dev
	$(BIN)/python -m compileall -q pipeline
	touch $@

run: install
	$(BIN)/temporec run --data demo

test: install
	$(PYTEST) --durations 10

# The servers that the slow tests start. With no micromamba, put them on PATH and `mkdir .services`.
# They also need the system's package `pgbouncer`, which conda-forge lacks.
.services:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge \
		postgresql redis-server seaweedfs socat docker-compose

test-cluster: install | .services
	$(INSTALL) --editable '.[cluster]'
	$(PYTEST) -m services --durations 10

.venv-sasrec/installed: pyproject.toml | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python --group sasrec
	touch $@

bench: install $(if $(filter sasrec,$(PARTS)),.venv-sasrec/installed)
	$(INSTALL) --group peers
	$(BIN)/python -m benchmarks.peers $(or $(DATA),demo) $(PARTS)

# Never replaced, because the stack's volumes would no longer open.
secrets: .env

.env:
	umask 077 && for name in POSTGRES_PASSWORD REDIS_PASSWORD S3_SECRET AIRFLOW_ADMIN_PASSWORD \
		AIRFLOW_API_SECRET AIRFLOW_JWT_SECRET TEMPOREC_TOKEN; do \
		$(PYTHON) -c "import secrets; print('$$name=' + secrets.token_hex(32))"; done > $@
	$(PYTHON) -c "import secrets; print('AIRFLOW_FERNET_KEY=' + secrets.token_urlsafe(32) + '=')" >> $@
	mkdir -p project

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

screenshots: install
	SCREENSHOTS=$(CURDIR)/docs/images $(BIN)/pytest -m services tests/deployment/test_browser.py
	home=$$(mktemp -d) && TEMPOREC_HOME=$$home $(BIN)/temporec run --data demo && \
		$(BIN)/python docs/report_picture.py $$home/reports/demo/*-report.html docs/images/report.png && \
		TEMPOREC_HOME=$$home $(BIN)/python docs/console_picture.py docs/images/console.png && rm -r $$home

docs: install
	for script in docs/*_page.py; do $(BIN)/python $$script || exit; done

constraints: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group peers pyproject.toml --output-file constraints.txt
