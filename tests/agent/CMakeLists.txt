criterion_test(agent SOURCES test_identity.c test_recent_lines.c test_options.c test_proc.c
               test_wire.c LIBRARIES options)
