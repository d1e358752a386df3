MODULE_big = cdc
EXTENSION = cdc
DATA_built = cdc--1.0.sql
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c src/*/*.c))

PG_CPPFLAGS = -I$(srcdir)/src -I$(libpq_srcdir)
SHLIB_LINK = -lrdkafka -llz4 -lcurl $(libpq) -lpthread

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

cdc--1.0.sql: $(sort $(wildcard schema/*.sql))
	cat $^ > $@
