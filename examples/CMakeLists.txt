add_executable(example_trainer trainer.c)
target_link_libraries(example_trainer PRIVATE aimaster)
set_target_properties(example_trainer PROPERTIES
    OUTPUT_NAME trainer RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
