import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * Runs rounds of nested locks on Redisson, with its default settings and a thread for each name.
 *
 * <p>The first line of output is the versions. Each line of input is a round: "ADDRESS DEPTH WARM-UP
 * LENGTH NAME...". It is answered with a line of JSON, which has the two ends of the measured time
 * and each thread's waits. All times are in nanoseconds.
 */
public class Nested {
  // Threads and connections last from round to round, so that no round pays to make them.
  static final ExecutorService threads = Executors.newCachedThreadPool();
  static final Map<String, RedissonClient> clients = new HashMap<>();

  static volatile boolean over;

  static RedissonClient connect(String address) {
    Config config = new Config();
    config.useSingleServer().setAddress("redis://" + address);
    return Redisson.create(config);
  }

  /** One thread's loop. A wait lasts until the innermost level is held. */
  static List<List<Long>> nest(RLock lock, int depth, long began) {
    List<List<Long>> waits = new ArrayList<>();
    while (!over) {
      long from = System.nanoTime() - began;
      for (int level = 0; level < depth; level++) {
        lock.lock();
      }
      waits.add(List.of(from, System.nanoTime() - began));
      for (int level = 0; level < depth; level++) {
        lock.unlock();
      }
    }
    return waits;
  }

  static String round(List<String> words) throws Exception {
    RedissonClient redisson = clients.computeIfAbsent(words.get(0), Nested::connect);
    int depth = Integer.parseInt(words.get(1));
    long began = System.nanoTime();
    over = false;
    CountDownLatch start = new CountDownLatch(1);
    List<Future<List<List<Long>>>> crowd = new ArrayList<>();
    for (String name : words.subList(4, words.size())) {
      crowd.add(threads.submit(() -> {
        start.await();
        return nest(redisson.getLock(name), depth, began);
      }));
    }
    start.countDown();
    TimeUnit.NANOSECONDS.sleep(Long.parseLong(words.get(2)));
    long first = System.nanoTime() - began;
    TimeUnit.NANOSECONDS.sleep(Long.parseLong(words.get(3)));
    long last = System.nanoTime() - began;
    over = true;

    List<List<List<Long>>> waits = new ArrayList<>();
    for (Future<List<List<Long>>> thread : crowd) {
      waits.add(thread.get());
    }
    return "{\"First\": " + first + ", \"Last\": " + last + ", \"Waits\": " + waits + "}";
  }

  public static void main(String[] args) {
    try {
      System.out.println("Redisson " + Redisson.class.getPackage().getImplementationVersion() + " on Java " + Runtime.version());
      BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = input.readLine()) != null; ) {
        System.out.println(round(List.of(line.split(" "))));
      }
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0); // the threads would keep the process alive
  }
}
