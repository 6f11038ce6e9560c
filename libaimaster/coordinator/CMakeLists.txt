pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)

add_library(coordinator STATIC admission.c
            announce.c archive.c coordinator.c dispatch.c intake.c journal.c
            query.c record.c report.c report_lists.c report_read.c run_dir.c run_dir_liveness.c
            session.c survey.c)
target_link_libraries(coordinator PUBLIC policy snapshot wire diagnosis hang evidence_wire
                      PkgConfig::JANSSON PkgConfig::SQLITE settings)

add_subdirectory(monitor)
target_link_libraries(coordinator PUBLIC monitor)
