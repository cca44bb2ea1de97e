// Each case has a gate that is shut at first. `pass` waits for it, and `open` opens it.
#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <threads.h>

static std::mutex mutex, guard;
static std::recursive_timed_mutex timed;
static std::shared_mutex shared;
static std::condition_variable changed;
static std::once_flag once;
static std::promise<int> promise;
static std::shared_future<int> future = promise.get_future();
static mtx_t c_mutex, c_guard;
static cnd_t c_changed;
static int opened = -1, tries;

static void wait_until_open(int gate) {
    std::unique_lock lock(guard);
    changed.wait(lock, [=] { return opened >= gate; });
}

static int pass(int gate) {
    const auto hour = std::chrono::hours(1);
    switch (gate) {
    case 0: mutex.lock(), mutex.unlock(); return 1;
    case 1: return timed.try_lock_for(hour) && (timed.unlock(), 1);
    case 2: shared.lock_shared(), shared.unlock_shared(); return 1;
    case 3: {
        std::unique_lock lock(guard);
        return changed.wait_for(lock, hour, [=] { return opened >= gate; });
    }
    case 4:
        // The first to run it throws, and the second succeeds.
        try {
            std::call_once(once, [=] { wait_until_open(gate); if (tries++ == 0) throw 1; });
        } catch (int) { return 1; }
        return tries == 2;
    case 5: return mtx_lock(&c_mutex) == thrd_success && mtx_unlock(&c_mutex) == thrd_success;
    case 6: {
        const timespec past = {};
        mtx_lock(&c_guard);
        bool timed_out = cnd_timedwait(&c_changed, &c_guard, &past) == thrd_timedout;
        while (opened < gate) cnd_wait(&c_changed, &c_guard);
        mtx_unlock(&c_guard);
        return timed_out;
    }
    default: return future.get();
    }
}

static int open(int gate) {
    guard.lock(), mtx_lock(&c_guard);
    opened = gate;
    mtx_unlock(&c_guard), guard.unlock();
    switch (gate) {
    case 0: mutex.unlock(); break;
    case 1: timed.unlock(); break;
    case 2: shared.unlock(); break;
    case 3: case 4: changed.notify_all(); break;
    case 5: mtx_unlock(&c_mutex); break;
    case 6: cnd_broadcast(&c_changed); break;
    default: promise.set_value(1);
    }
    return 0;
}

static int shut(int) {
    mtx_init(&c_mutex, mtx_timed), mtx_init(&c_guard, mtx_plain), cnd_init(&c_changed);
    mutex.lock(), timed.lock(), shared.lock();
    return mtx_lock(&c_mutex);
}

extern "C" int act(int action, int gate) { return (action == 0 ? shut : action == 1 ? pass : open)(gate); }
