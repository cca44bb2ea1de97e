import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.ReentrantLock;

/** The workloads on the JDK's virtual threads: java Peer WORKLOAD CARRIERS SIZE. */
public class Peer {
    static final int CROWD = 100, BATCH = 1000, HOLD_EVERY = 64, ROOM = 16;
    static final long NAP_NANOS = 1_000_000, WARM_UP_NANOS = 2_000_000_000L;
    static final byte[] RESPONSE = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!".getBytes();

    interface Body {
        long apply(int index) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        String workload = arguments[0];
        int size = Integer.parseInt(arguments[2]);
        System.setProperty("jdk.virtualThreadScheduler.parallelism", arguments[1]);
        System.setProperty("jdk.virtualThreadScheduler.maxPoolSize", arguments[1]);
        System.setProperty("jdk.trackAllThreads", "false");
        total(1, index -> {
            // The sleepers warm the compiler on few threads and short waits, so the heap stays cold.
            boolean cold = workload.startsWith("sleepers");
            for (long start = System.nanoTime(); System.nanoTime() - start < WARM_UP_NANOS; ) {
                run(workload, cold ? 10_000 : size, 1);
            }
            if (cold) System.gc();
            System.out.println(run(workload, size, 1000));
            return 0;
        });
    }

    static double run(String workload, int size, long waitMillis) throws Exception {
        long start = System.nanoTime();
        switch (workload) {
            case "yield" -> joinAll(CROWD, index -> {
                for (int turn = 0; turn < size / CROWD; turn++) Thread.yield();
                return index;
            });
            case "spawn" -> {
                for (int done = 0; done < size; done += BATCH) joinAll(BATCH, index -> index);
            }
            case "pingpong" -> pingpong(size);
            case "mutex" -> contend(size);
            case "fan-in" -> fanIn(size);
            case "skynet-channels" -> {
                checkSum(answeringSubtree(0, size), size);
                return (System.nanoTime() - start) / 1e6;
            }
            case "skynet" -> {
                checkSum(subtree(0, size), size);
                return (System.nanoTime() - start) / 1e6;
            }
            case "sleepers-time" -> {
                joinAll(size, index -> {
                    Thread.sleep(waitMillis);
                    return index;
                });
                return (System.nanoTime() - start) / 1e6;
            }
            case "sleepers" -> {
                return bytesEach(size, waitMillis / 10);
            }
            case "timer" -> {
                return lateTail(size);
            }
            case "http-100", "http-10000" -> serve();
            default -> throw new IllegalArgumentException("no workload " + workload);
        }
        return (double) (System.nanoTime() - start) / size;
    }

    static void require(boolean condition, String problem) {
        if (!condition) throw new IllegalStateException(problem);
    }

    static void checkSum(long sum, long count) {
        require(sum == count * (count - 1) / 2, "wrong sum");
    }

    interface Work {
        void run() throws Exception;
    }

    static Thread start(Work work) {
        return Thread.startVirtualThread(() -> {
            try {
                work.run();
            } catch (Throwable failure) {
                failure.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        });
    }

    /** Runs the body on so many virtual threads, and adds up what they return. */
    static long total(int count, Body body) throws InterruptedException {
        long[] values = new long[count];
        Thread[] threads = new Thread[count];
        Arrays.setAll(threads, index -> start(() -> values[index] = body.apply(index)));
        long sum = 0;
        for (int index = 0; index < count; index++) {
            threads[index].join();
            sum += values[index];
        }
        return sum;
    }

    /** Each thread must return its index. */
    static void joinAll(int count, Body body) throws InterruptedException {
        checkSum(total(count, body), count);
    }

    static void pingpong(int trips) throws InterruptedException {
        ArrayBlockingQueue<Integer> there = new ArrayBlockingQueue<>(1), back = new ArrayBlockingQueue<>(1);
        long last = total(2, side -> {
            int ball = 0;
            for (int trip = 0; trip < trips; trip++) {
                if (side == 0) {
                    there.put(ball);
                    ball = back.take();
                } else {
                    back.put(there.take() + 1);
                }
            }
            return ball;
        });
        require(last == trips, "a message was lost");
    }

    static void contend(int locks) throws InterruptedException {
        ReentrantLock mutex = new ReentrantLock();
        int[] count = new int[1];
        joinAll(CROWD, index -> {
            for (int turn = 1; turn <= locks / CROWD; turn++) {
                mutex.lock();
                count[0]++;
                if (turn % HOLD_EVERY == 0) Thread.yield();
                mutex.unlock();
            }
            return index;
        });
        require(count[0] == locks, "an update was lost");
    }

    static long received(ArrayBlockingQueue<Long> numbers, int count) throws InterruptedException {
        long sum = 0;
        for (int taken = 0; taken < count; taken++) sum += numbers.take();
        return sum;
    }

    static void fanIn(int messages) throws InterruptedException {
        ArrayBlockingQueue<Long> numbers = new ArrayBlockingQueue<>(ROOM);
        int each = messages / CROWD;
        for (int index = 0; index < CROWD; index++) {
            long first = (long) index * each;
            start(() -> {
                for (long number = first; number < first + each; number++) numbers.put(number);
            });
        }
        checkSum(received(numbers, messages), messages);
    }

    static long answeringSubtree(long first, long leaves) throws InterruptedException {
        long each = leaves / 10;
        if (each == 0) return first;
        ArrayBlockingQueue<Long> answers = new ArrayBlockingQueue<>(10);
        for (int child = 0; child < 10; child++) {
            long own = first + child * each;
            start(() -> answers.put(answeringSubtree(own, each)));
        }
        return received(answers, 10);
    }

    static long subtree(long first, long leaves) throws InterruptedException {
        long each = leaves / 10;
        return each == 0 ? first : total(10, child -> subtree(first + child * each, each));
    }

    static long footprint() throws IOException {
        List<String> words = List.of(Files.readString(Path.of("/proc/self/status")).split("\\s+"));
        long kibibytes = 0;
        for (String field : List.of("VmRSS:", "VmPTE:")) {
            kibibytes += Long.parseLong(words.get(words.indexOf(field) + 1));
        }
        return kibibytes << 10;
    }

    static double bytesEach(int count, long settleMillis) throws Exception {
        CountDownLatch waiting = new CountDownLatch(count), gate = new CountDownLatch(1);
        long before = footprint();
        long grown = total(count + 1, index -> {
            if (index < count) {
                waiting.countDown();
                gate.await();
                return 0;
            }
            waiting.await();
            Thread.sleep(settleMillis);
            long after = footprint();
            gate.countDown();
            return after - before;
        });
        return (double) grown / count;
    }

    static double lateTail(int each) throws InterruptedException {
        long[] naps = new long[BATCH * each];
        joinAll(BATCH, index -> {
            for (int turn = 0; turn < each; turn++) {
                long start = System.nanoTime();
                Thread.sleep(NAP_NANOS / 1_000_000);
                naps[index * each + turn] = System.nanoTime() - start;
            }
            return index;
        });
        Arrays.sort(naps);
        require(naps[0] >= NAP_NANOS, "a sleep ended early");
        return (naps[naps.length * 99 / 100] - NAP_NANOS) / 1e3;
    }

    static void serve() throws IOException {
        try (ServerSocket listener = new ServerSocket(0, Integer.MAX_VALUE, InetAddress.getByName("127.0.0.1"))) {
            System.out.println(listener.getLocalPort());
            for (;;) {
                Socket socket = listener.accept();
                Thread.startVirtualThread(() -> converse(socket));
            }
        }
    }

    static void converse(Socket socket) {
        try (socket; var input = socket.getInputStream(); var output = socket.getOutputStream()) {
            socket.setTcpNoDelay(true);
            byte[] buffer = new byte[1024];
            for (int lastFour = 0, length; (length = input.read(buffer)) >= 0; ) {
                for (int at = 0; at < length; at++) {
                    lastFour = lastFour << 8 | buffer[at] & 0xff;
                    if (lastFour == 0x0d0a0d0a) output.write(RESPONSE);
                }
            }
        } catch (IOException reset) {
            // wrk drops its connections when it is done.
        }
    }
}
