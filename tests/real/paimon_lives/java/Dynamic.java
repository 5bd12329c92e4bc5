import java.lang.invoke.MethodType;
import java.lang.reflect.Constructor;
import java.lang.reflect.Executable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;

/** Calls Paimon's internal classes by name, as their names and signatures differ by release. */
final class Dynamic {
  private Dynamic() {}

  /** The first of these classes under `org.apache.paimon` that the release has. */
  static Class<?> type(String... names) throws ClassNotFoundException {
    for (String name : names) {
      String resource = "/org/apache/paimon/" + name.replace('.', '/') + ".class";
      if (Dynamic.class.getResource(resource) != null) {
        return Class.forName("org.apache.paimon." + name);
      }
    }
    throw new ClassNotFoundException(String.join(", ", names));
  }

  static Object make(Class<?> type, Object... arguments) throws Exception {
    for (Constructor<?> constructor : type.getConstructors()) {
      if (takes(constructor, arguments)) {
        return constructor.newInstance(arguments);
      }
    }
    throw new NoSuchMethodException(type.getName() + Arrays.toString(arguments));
  }

  static boolean offers(Object target, String name, Object... arguments) {
    return find(target, name, arguments) != null;
  }

  /** A static method if `target` is a class. */
  @SuppressWarnings("unchecked")
  static <T> T call(Object target, String name, Object... arguments) throws Exception {
    Method method = find(target, name, arguments);
    if (method == null) {
      throw new NoSuchMethodException(name + " of " + target.getClass());
    }
    method.setAccessible(true);
    try {
      return (T) method.invoke(target, arguments);
    } catch (InvocationTargetException thrown) {
      throw thrown.getCause() instanceof Exception cause ? cause : thrown;
    }
  }

  private static Method find(Object target, String name, Object[] arguments) {
    Class<?> type = target instanceof Class<?> named ? named : target.getClass();
    return Arrays.stream(type.getMethods())
        .filter(method -> method.getName().equals(name) && takes(method, arguments))
        .findFirst()
        .orElse(null);
  }

  private static boolean takes(Executable executable, Object[] arguments) {
    Class<?>[] wanted = executable.getParameterTypes();
    boolean fits = wanted.length == arguments.length;
    for (int i = 0; fits && i < wanted.length; i++) {
      Class<?> boxed = MethodType.methodType(wanted[i]).wrap().returnType();
      fits = arguments[i] == null || boxed.isInstance(arguments[i]);
    }
    return fits;
  }
}
