criterion_test(wire SOURCES test_wire.c LIBRARIES options)
