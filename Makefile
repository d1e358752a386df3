# An ordinary PGXS build.  The goals for developers (test, demo, bench, lint...) are in
# test/goals.mk; they install what they need, so they must work without a pg_config.

EXTENSION = cdc
MODULE_big = cdc
DATA = cdc--1.0.sql cdc--1.0--1.1.sql
SOURCES = $(sort $(wildcard src/*.c src/*/*.c src/*/*/*.c src/*/*/*/*.c))
OBJS = $(patsubst %.c,%.o,$(filter-out src/console/%,$(SOURCES)))

REGRESS = $(basename $(notdir $(sort $(wildcard sql/*.sql))))
REGRESS_OPTS = --load-extension=cdc --encoding=UTF8 --no-locale

PG_CPPFLAGS = -Isrc -I$(libpq_srcdir)
# A function that this server lacks must fail the build, not the server's next start.
PG_CFLAGS = -Wall -Wextra -Wno-unused-parameter -Werror=implicit-function-declaration -MMD -MP
SHLIB_LINK = -lssl -lcrypto -lcurl -llz4 -lzstd -lsnappy -lz $(libpq) -lpthread
EXTRA_CLEAN = $(OBJS:.o=.d) .built-with .built-from cdc-console .page.c

# Nothing here gains from being inlined by the JIT compiler.
override with_llvm = no

.DEFAULT_GOAL = all
include test/goals.mk

ifneq ($(filter-out $(DEVELOPER_GOALS),$(or $(MAKECMDGOALS),all)),)

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)
ifeq ($(wildcard $(PGXS)),)
$(error no PGXS found through "$(PG_CONFIG)": install the server's development package, or set PG_CONFIG)
endif
include $(PGXS)

# The server's headers are not written for -Wextra.
override CPPFLAGS += -isystem $(includedir_server)

ifeq ($(PORTNAME),linux)
override CFLAGS += -fno-semantic-interposition
SHLIB_LINK += -Wl,--version-script=src/exports.map
endif

# With ccache installed, checkouts share their objects.
CC := $(shell command -v ccache) $(CC)
export CCACHE_NOHASHDIR = 1

# Objects are stale once the server or the flags change, and the library once a source is gone.
remember = @echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@
.built-with: FORCE
	$(call remember,$(VERSION) $(includedir_server) $(CFLAGS))
.built-from: FORCE
	$(call remember,$(OBJS))
.PHONY: FORCE

$(OBJS): .built-with
$(shlib): .built-from
-include $(OBJS:.o=.d)

# The optional program.  Nothing else needs libmicrohttpd.
.PHONY: console install-console
console: cdc-console

cdc-console: $(filter src/console/%,$(SOURCES)) .page.c $(wildcard src/console/*.h)
	$(CC) -O2 -Wall -Wextra -Wno-unused-parameter $(COPT) -D_GNU_SOURCE -Isrc -I$(libpq_srcdir) \
		$(filter %.c,$^) -o $@ $(LDFLAGS) $(libpq) -lmicrohttpd

# Each file of the page becomes a string, such as page_index_html.
.page.c: $(wildcard src/console/page/*)
	@for file in $^; do \
		echo "const char page_$$(basename $$file | tr . _)[] = {"; \
		od -An -v -tx1 $$file | sed "s/[0-9a-f][0-9a-f]/'\\\\x&',/g"; echo '0};'; \
	done > $@

install-console: cdc-console
	$(MKDIR_P) '$(DESTDIR)$(bindir)'
	$(INSTALL_PROGRAM) $< '$(DESTDIR)$(bindir)'

endif
