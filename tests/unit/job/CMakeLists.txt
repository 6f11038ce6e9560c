criterion_test(job SOURCES test_kept.c LIBRARIES job)
