// Each case is given a function that says whether its caller is a virtual thread.
#include <cassert>
#include <future>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

using ask = int();

// Adds its letter to the trail when it is destroyed.
struct Note {
    std::string &trail;
    char letter;
    ~Note() {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
        trail += letter;
    }
};

extern "C" void standard_threads(ask *is_virtual) {
    std::promise<int> promise;
    std::shared_future<int> expected = promise.get_future();
    std::vector<std::thread> threads;
    for (int i = 0; i < 20; i++)
        threads.emplace_back([=] { assert(is_virtual() == expected.get()); });
    promise.set_value(is_virtual());
    for (auto &thread : threads) thread.join();

    auto failure = std::async(std::launch::async, [] { throw std::out_of_range("passed on"); });
    try {
        failure.get();
        assert(false);
    } catch (const std::out_of_range &) {
    }
}

extern "C" void exiting(ask *) {
    std::string trail;
    std::thread([&] {
        thread_local Note last{trail, 'c'};
        Note outer{trail, 'b'};
        try {
            pthread_exit(nullptr);
        } catch (...) {
            trail += 'a';
            throw;
        }
    }).join();
    assert(trail == "abc");
}

extern "C" void uncaught(ask *) {
    std::thread([] { throw std::runtime_error("nobody's"); }).join();
}
