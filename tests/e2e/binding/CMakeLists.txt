add_library(binding_page_note MODULE page_note.c)
