add_library(service STATIC access_key.c api.c capacity.c dlc.c ecs_specs.c event_list.c fields.c
    gateway.c job_record.c launch.c lists.c machine.c parameters.c progress.c queue.c resources.c
    scripts.c service.c signature.c slurm.c store.c submission.c subprocess.c tail.c view.c)
target_link_libraries(service PUBLIC rundir http_clients job wire PkgConfig::SQLITE)
