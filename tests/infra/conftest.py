collect_ignore = ["slow"]  # `make test-infra` names it
