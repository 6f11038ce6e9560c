# cmake -DOUTPUT=file -DFILES=a.py,b.py -P embed.cmake
# Writes a C initialiser of {"name", "text"} for each file in this directory.
string(REPLACE "," ";" files "${FILES}")
set(rows "")
foreach(file ${files})
    file(READ ${CMAKE_CURRENT_LIST_DIR}/${file} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    string(APPEND rows "{\"${file}\", \"${escaped}\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${rows}")
