# Makes python_sources.inc, in the caller's build directory, from these files of probes/python.
function(embed_python)
    set(directory ${PROJECT_SOURCE_DIR}/probes/python)
    string(REPLACE ";" "," names "${ARGN}")
    list(TRANSFORM ARGN PREPEND ${directory}/ OUTPUT_VARIABLE files)
    add_custom_command(OUTPUT python_sources.inc
        COMMAND ${CMAKE_COMMAND} -DOUTPUT=python_sources.inc -DFILES=${names}
                -P ${directory}/embed.cmake
        DEPENDS ${directory}/embed.cmake ${files} VERBATIM)
endfunction()
