import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.params.SetParams;

/**
 * Takes locks with a Java library for the Go tests. The arguments are the library and a Redis URL.
 *
 * <p>Each line of input is "try KEY", "lock KEY" or "unlock KEY", and is answered with "true",
 * "false" or an exception. "lock" first says "waiting", once it has been refused.
 */
public class Peer {
  interface Locks {
    boolean tryLock(String key);

    boolean lock(String key) throws InterruptedException;

    boolean unlock(String key);
  }

  /** SET NX PX, and a script that compares and deletes. */
  record JedisLocks(RedisClient redis, String requestId) implements Locks {
    static final String RELEASE =
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

    public boolean tryLock(String key) {
      return "OK".equals(redis.set(key, requestId, SetParams.setParams().nx().px(3_600_000)));
    }

    public boolean lock(String key) throws InterruptedException {
      for (int refusals = 0; !tryLock(key); refusals++) {
        if (refusals == 0) {
          System.out.println("waiting");
        }
        Thread.sleep(10);
      }
      return true;
    }

    public boolean unlock(String key) {
      return redis.eval(RELEASE, List.of(key), List.of(requestId)).equals(1L);
    }
  }

  record RedissonLocks(RedissonClient redisson) implements Locks {
    public boolean tryLock(String key) {
      return redisson.getLock(key).tryLock();
    }

    public boolean lock(String key) {
      Thread waiter = Thread.currentThread();
      // Redisson tries again after it subscribes, so a subscription does not show that it sleeps.
      Thread watcher = new Thread(() -> {
        while (!sleepsOnSemaphore(waiter)) {
          LockSupport.parkNanos(2_000_000);
        }
        System.out.println("waiting");
      });
      watcher.setDaemon(true);
      watcher.start();
      redisson.getLock(key).lock();
      return true;
    }

    static boolean sleepsOnSemaphore(Thread thread) {
      return Arrays.stream(thread.getStackTrace())
          .anyMatch(frame -> frame.getClassName().equals(Semaphore.class.getName()));
    }

    public boolean unlock(String key) {
      redisson.getLock(key).unlock();
      return true;
    }
  }

  static Locks connect(String library, String url) {
    Config config = new Config();
    switch (library) {
      case "jedis" -> {
        return new JedisLocks(RedisClient.create(url), UUID.randomUUID().toString());
      }
      case "redisson" -> config.useSingleServer().setAddress(url);
      case "redisson-cluster" -> config.useClusterServers().addNodeAddress(url);
      default -> throw new IllegalArgumentException(library);
    }
    return new RedissonLocks(Redisson.create(config));
  }

  public static void main(String[] args) throws Exception {
    Locks locks = connect(args[0], args[1]);
    System.out.println("ready");
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ", 2);
      try {
        System.out.println(switch (words[0]) {
          case "try" -> locks.tryLock(words[1]);
          case "lock" -> locks.lock(words[1]);
          case "unlock" -> locks.unlock(words[1]);
          default -> throw new IllegalArgumentException(line);
        });
      } catch (RuntimeException e) {
        System.out.println(e.toString().replace('\n', ' '));
      }
    }
    System.exit(0); // the libraries' threads would keep the process alive
  }
}
