CI_CHECKS += test-monitoring

.PHONY: test-monitoring

test-monitoring: library ## Test the alert rules, then a server, redis_exporter and Prometheus together [SERVER=]
	@scripts/need promtool:prometheus prometheus prometheus-redis-exporter redis-cli:redis-tools python3
	promtool check config monitoring/prometheus.yml
	promtool test rules tests/monitoring/alerts.yml
	@scripts/test-monitoring '$(SERVER)'
