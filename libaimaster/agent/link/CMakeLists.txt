target_sources(agent PRIVATE handlers.c heartbeat.c join.c link.c orders.c outbox.c)
