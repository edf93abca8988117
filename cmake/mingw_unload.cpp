// Linked into each C++ plugin that has MinGW's static libstdc++, which takes 71 KiB at every load,
// for exceptions that are thrown without memory, and would never give them back.
namespace __gnu_cxx {
void __freeres() noexcept;
}

namespace {

[[gnu::destructor(101)]] void free_emergency_pool() { __gnu_cxx::__freeres(); }

}  // namespace
