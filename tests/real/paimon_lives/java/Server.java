import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.paimon.utils.JsonSerdeUtil;

/** One warm JVM. Each line of input is a request in JSON, and gets a line with the answer. */
public final class Server {
  private Server() {}

  public static void main(String[] args) throws IOException {
    PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      Object answer;
      try {
        answer = Map.of("result", answer(JsonSerdeUtil.fromJson(line, Map.class)));
      } catch (Exception | LinkageError thrown) {
        answer = error(thrown);
      }
      answers.println(JsonSerdeUtil.toFlatJson(answer));
    }
    System.exit(0);
  }

  @SuppressWarnings("unchecked")
  private static Object answer(Map<?, ?> request) throws Exception {
    Lake lake = new Lake((String) request.get("table"));
    return switch ((String) request.get("do")) {
      case "write" -> new Life(lake).live((List<Map<String, Object>>) request.get("operations"));
      case "read" -> new Reading(lake).facets(request.get("scope").equals("table"));
      case "rows" -> new Reading(lake).rowsAlone();
      default -> new Life(lake).carryOn();
    };
  }

  /** The innermost cause, and where Paimon threw it. */
  static Map<String, String> error(Throwable thrown) {
    while (thrown.getCause() != null) {
      thrown = thrown.getCause();
    }
    String place = Arrays.stream(thrown.getStackTrace())
        .map(StackTraceElement::toString)
        .filter(frame -> frame.startsWith("org.apache.paimon") && !frame.contains("Preconditions"))
        .findFirst()
        .orElse("");
    return Map.of("error", thrown.toString().lines().findFirst().orElse("") + " at " + place);
  }
}
