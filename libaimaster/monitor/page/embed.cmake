# cmake -DOUTPUT=file -P embed.cmake
# Writes the markup, the style and the script of the page as C strings.

# The scripts become one module, in this order.
set(scripts dom.js job.js summary.js timeline.js ranks.js instances.js gpus.js incidents.js main.js)

function(embed macro)
    set(literal "")
    foreach(name ${ARGN})
        file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} bytes HEX)
        string(REGEX REPLACE ".." "\\\\x\\0" bytes "${bytes}")
        string(APPEND literal "${bytes}")
    endforeach()
    file(APPEND ${OUTPUT} "#define ${macro} \"${literal}\"\n")
endfunction()

file(REMOVE ${OUTPUT})
embed(PAGE_HTML page.html)
embed(PAGE_STYLE page.css)
embed(PAGE_SCRIPT ${scripts})
