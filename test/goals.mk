# Goals for developers.  Each installs the packages that it lacks; docs/testing.md has the details.

DEVELOPER_GOALS = test interop
.PHONY: $(DEVELOPER_GOALS)

test:
	test/run test --ignore=test/interop

interop:
	test/run test/interop
