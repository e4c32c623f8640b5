# Measurements. docs/performance.md explains them. Each fails if a target is missed.

# Built apart, because its dependencies have other features and would have the library rebuilt each time.
COMPARE = $(WITH_RELEASE) cargo bench --quiet --target-dir $(dir $(LIBRARY))../bench --package safestream --bench compare

.PHONY: bench profile drill incident

bench: build ## Measure every operation beside its peers [SECTIONS='delete guard' PENDING=5000000 RUNS=1 DIMENSION= SERVER=]
	@scripts/need valgrind
	@ulimit -n "$$(ulimit -Hn)"; $(COMPARE)

profile: library ## Show where a teardown's CPU time goes [PENDING=5000000 SERVER=]
	@scripts/need perf:linux-perf
	@SECTIONS=profile $(COMPARE)

drill: library ## Replay the incident under Sentinel [PENDING=12000000 DOWN_AFTER_MS=400 SERVER=]
	@SECTIONS=drill PENDING=$(or $(PENDING),12000000) $(COMPARE)

# Only a run at the real size replaces the published plot.
incident: library ## Measure and plot the incident at its real size, 12 GiB [PENDING=83734874 PLOT=docs/incident.svg SERVER=]
	@SECTIONS=incident PENDING=$(or $(PENDING),83734874) \
		PLOT='$(or $(PLOT),$(if $(filter-out 83734874,$(PENDING)),$(dir $(LIBRARY)),docs/)incident.svg)' $(COMPARE)
