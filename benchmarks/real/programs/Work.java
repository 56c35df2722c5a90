// Each of HotSpot's tiers, its stubs and collector, exceptions, and zlib through JNI.
import java.lang.management.ManagementFactory;
import java.security.MessageDigest;
import java.util.*;
import java.util.stream.*;
import java.util.zip.Deflater;

public class Work {
    static volatile long sink;

    static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

    static long step3(int seed) throws Exception {
        List<String> words = IntStream.range(0, 300).mapToObj(n -> n * seed % 977 + "x" + n / 7.0)
            .sorted().collect(Collectors.toList());
        Map<String, Integer> counts = new HashMap<>();
        for (String word : words) counts.merge(word.replaceAll("(\\d)x", "$1"), 1, Integer::sum);
        byte[] text = new TreeMap<>(counts).toString().getBytes();
        Deflater deflater = new Deflater(1);
        deflater.setInput(text);
        deflater.finish();
        sink += deflater.deflate(new byte[8192]) + MessageDigest.getInstance("SHA-256").digest(text)[0];
        deflater.end();
        try {
            return Integer.parseInt(words.get(0));
        } catch (NumberFormatException expected) {
            return fibonacci(20);
        }
    }

    static long step2(int seed) throws Exception { return step3(seed) + step3(-seed); }

    static void step1(double seconds) throws Exception {
        var clock = ManagementFactory.getThreadMXBean();
        for (int seed = 0; clock.getCurrentThreadCpuTime() < seconds * 1e9; seed++) sink += step2(seed);
    }

    public static void main(String[] arguments) throws Exception {
        step1(Double.parseDouble(arguments[0]));
    }
}
