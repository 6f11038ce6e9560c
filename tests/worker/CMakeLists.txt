criterion_test(worker SOURCES mock_agent.c test_api.c test_attach.c
    LIBRARIES aimaster Threads::Threads)
