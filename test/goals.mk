# Goals for developers.  Each installs the packages that it lacks; docs/testing.md has the details.
# Variables such as PG, BENCH and FAULTS reach the programs through the environment.

DEVELOPER_GOALS = demo demo-kafka test test-asan interop chaos bench lint dist deb
.PHONY: $(DEVELOPER_GOALS)

demo:
	@test/with-tools python test/demo.py

demo-kafka:
	@test/with-tools --java python test/demo.py --kafka

test:
	test/run test --ignore=test/interop

test-asan:
	SANITIZE=1 test/run test --ignore=test/interop

interop:
	test/run test/interop

chaos:
	@test/with-tools --java python -m chaos

bench:
	@test/with-tools --java python -m bench

lint:
	@test/with-tools --lint python test/lint.py $(CHECK)

dist:
	@test/package/dist

deb:
	@test/with-tools --deb test/package/deb
