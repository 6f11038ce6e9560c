target_sources(agent PRIVATE child.c faults.c gpu.c probe.c users.c)
