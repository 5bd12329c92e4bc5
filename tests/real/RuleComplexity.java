import software.amazon.event.ruler.Machine;
import software.amazon.event.ruler.MachineComplexityEvaluator;

/** Prints the complexity of each event pattern among its arguments, as AWS's event-ruler scores it. */
public class RuleComplexity {
  public static void main(String[] patterns) throws Exception {
    for (String pattern : patterns) {
      Machine machine = Machine.builder().build();
      machine.addRule("rule", pattern);
      System.out.println(machine.evaluateComplexity(new MachineComplexityEvaluator(1000)));
    }
  }
}
