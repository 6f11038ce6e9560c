add_subdirectory(stacks)

add_library(agent STATIC addresses.c agent.c attach.c attempt.c cause.c chatter.c connections.c
            environment.c examine.c greeting.c host.c identity.c input.c keeper.c kill.c
            launcher_hold.c leave.c
            leftovers.c link.c member.c novelty.c orders.c outbox.c outcome.c output.c ports.c proc.c
            proc_detail.c progress.c progress_bar.c
            saving.c shell.c stop.c targets.c transfers.c usage.c
            writes.c)
target_link_libraries(agent PUBLIC job settings wire diagnosis stacks PkgConfig::JANSSON)

add_subdirectory(gpu)
add_subdirectory(standby)
