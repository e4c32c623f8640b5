CI_CHECKS += test-monitoring

.PHONY: test-monitoring

test-monitoring: build ## Test the alert rules, then both exporters, Prometheus and the dashboard's queries together [SERVER=]
	@scripts/need promtool:prometheus prometheus prometheus-redis-exporter redis-cli:redis-tools python3 jq curl
	promtool check config monitoring/prometheus.yml monitoring/prometheus-safestream.yml
	promtool test rules tests/monitoring/alerts.yml
	@scripts/test-monitoring '$(SERVER)'
