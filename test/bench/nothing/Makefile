MODULES = nothing
override with_llvm = no

include $(shell $(PG_CONFIG) --pgxs)
