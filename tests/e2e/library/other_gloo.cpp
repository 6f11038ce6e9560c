// A gloo of some other version, built twice: the same name, but options of another layout.
#include <stdexcept>

namespace gloo
{
struct BarrierOptions {
    long not_a_context;
    int (*inside)();
    int served_by;
};

void barrier(BarrierOptions &options)
{
    options.served_by = COPY;
    if (options.inside() != 0) {
        throw std::runtime_error("timed out");
    }
}
} // namespace gloo

// The number of the copy that ran, or its negative if `inside` made it throw.
extern "C" int run_barrier(int (*inside)())
{
    gloo::BarrierOptions options = {-1, inside, 0};
    try {
        gloo::barrier(options);
    } catch (const std::runtime_error &) {
        return -options.served_by;
    }
    return options.served_by;
}
