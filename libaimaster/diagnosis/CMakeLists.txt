add_library(diagnosis STATIC advice.c announcement.c conclusion.c draft.c fault.c fingerprint.c line.c marks.c
    pattern.c phrases.c reader.c signatures.c skim.c status.c suspects.c transcript.c)
target_link_libraries(diagnosis PUBLIC base PkgConfig::PCRE2)
