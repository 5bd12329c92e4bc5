import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Base64;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FSInputStream;
import org.apache.hadoop.fs.FileAlreadyExistsException;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;

/**
 * Shows the folder named by the property {@code bucket.root} as an object store: a file appears
 * when it is closed, a rename is a put and a delete, and a folder is deleted file by file. It
 * journals each of these requests, and can play dead from one of them on.
 */
public final class Bucket extends FileSystem {
  private static final File ROOT = new File(System.getProperty("bucket.root"));
  private static final StringBuilder JOURNAL = new StringBuilder();
  private static Pattern counted;
  private static int toLive;
  private static boolean dead;

  private URI uri;

  /** The lines "put TAB path TAB mtime TAB base64" and "delete TAB path" since the last call. */
  public static synchronized String drain() {
    String lines = JOURNAL.toString();
    JOURNAL.setLength(0);
    return lines;
  }

  /** Lets this many requests for matching paths pass, then fails the next and all after it. */
  public static synchronized void dieAfter(int requests, String regex) {
    counted = Pattern.compile(regex);
    toLive = requests;
  }

  /** Ends what {@link #dieAfter} began, and says whether a request failed. */
  public static synchronized boolean revive() {
    boolean died = dead;
    dead = false;
    counted = null;
    return died;
  }

  private static String admit(File file) throws IOException {
    String path = file.getPath().substring(ROOT.getPath().length() + 1);
    dead |= counted != null && counted.matcher(path).matches() && toLive-- == 0;
    if (dead) {
      throw new IOException("the writer died before " + path);
    }
    return path;
  }

  private static synchronized void put(File file, byte[] bytes, long modified) throws IOException {
    String path = admit(file);
    file.getParentFile().mkdirs();
    Files.write(file.toPath(), bytes);
    file.setLastModified(modified);
    String content = Base64.getEncoder().encodeToString(bytes);
    JOURNAL.append(String.join("\t", "put", path, Long.toString(modified), content)).append('\n');
  }

  private static synchronized void remove(File file) throws IOException {
    if (file.isDirectory()) {
      for (File child : children(file)) {
        remove(child);
      }
    } else {
      String path = admit(file);
      JOURNAL.append("delete\t").append(path).append('\n');
    }
    Files.delete(file.toPath());
  }

  private static void copy(File from, File to) throws IOException {
    if (from.isDirectory()) {
      to.mkdirs();
      for (File child : children(from)) {
        copy(child, new File(to, child.getName()));
      }
    } else {
      put(to, Files.readAllBytes(from.toPath()), System.currentTimeMillis());
    }
  }

  private static File[] children(File folder) {
    File[] children = folder.listFiles();
    Arrays.sort(children);
    return children;
  }

  private static File fileOf(Path path) {
    return new File(ROOT, path.toUri().getPath());
  }

  private static File existing(Path path) throws FileNotFoundException {
    File file = fileOf(path);
    if (!file.exists()) {
      throw new FileNotFoundException("No such file or directory: " + path);
    }
    return file;
  }

  private FileStatus statusOf(File file) {
    String key = file.getPath().substring(ROOT.getPath().length());
    Path path = new Path(uri.getScheme(), uri.getAuthority(), key.isEmpty() ? "/" : key);
    boolean folder = file.isDirectory();
    return new FileStatus(folder ? 0 : file.length(), folder, 1, 1 << 25, file.lastModified(), path);
  }

  private static FSDataOutputStream upload(File file, byte[] start) {
    ByteArrayOutputStream buffer =
        new ByteArrayOutputStream() {
          private boolean closed;

          @Override
          public void close() throws IOException {
            if (!closed) {
              closed = true;
              put(file, toByteArray(), System.currentTimeMillis());
            }
          }
        };
    buffer.writeBytes(start);
    return new FSDataOutputStream(buffer, null, start.length);
  }

  @Override
  public void initialize(URI name, Configuration conf) throws IOException {
    super.initialize(name, conf);
    setConf(conf);
    uri = URI.create(name.getScheme() + "://lake");
  }

  @Override
  public URI getUri() {
    return uri;
  }

  @Override
  public String getScheme() {
    return uri.getScheme();
  }

  @Override
  public FSDataInputStream open(Path path, int bufferSize) throws IOException {
    return new FSDataInputStream(new Download(Files.readAllBytes(existing(path).toPath())));
  }

  @Override
  public FSDataOutputStream create(
      Path path,
      FsPermission permission,
      boolean overwrite,
      int bufferSize,
      short replication,
      long blockSize,
      Progressable progress)
      throws IOException {
    if (!overwrite && fileOf(path).exists()) {
      throw new FileAlreadyExistsException(path + " already exists");
    }
    return upload(fileOf(path), new byte[0]);
  }

  @Override
  public FSDataOutputStream append(Path path, int bufferSize, Progressable progress)
      throws IOException {
    return upload(fileOf(path), Files.readAllBytes(existing(path).toPath()));
  }

  @Override
  public boolean rename(Path from, Path to) throws IOException {
    File target = fileOf(to).isDirectory() ? new File(fileOf(to), from.getName()) : fileOf(to);
    if (!fileOf(from).exists() || target.exists()) {
      return false;
    }
    copy(fileOf(from), target);
    remove(fileOf(from));
    return true;
  }

  @Override
  public boolean delete(Path path, boolean recursive) throws IOException {
    File file = fileOf(path);
    if (!file.exists()) {
      return false;
    }
    if (!recursive && file.isDirectory() && children(file).length > 0) {
      throw new PathIsNotEmptyDirectoryException(path.toString());
    }
    remove(file);
    return true;
  }

  /** Only a real file system lets a writer choose a file's time. */
  @Override
  public void setTimes(Path path, long modified, long accessed) throws IOException {
    if (getScheme().equals("hdfs")) {
      put(fileOf(path), Files.readAllBytes(existing(path).toPath()), modified);
    }
  }

  @Override
  public FileStatus[] listStatus(Path path) throws IOException {
    File file = existing(path);
    File[] files = file.isDirectory() ? children(file) : new File[] {file};
    return Arrays.stream(files).map(this::statusOf).toArray(FileStatus[]::new);
  }

  @Override
  public FileStatus getFileStatus(Path path) throws IOException {
    return statusOf(existing(path));
  }

  @Override
  public boolean mkdirs(Path path, FsPermission permission) {
    return fileOf(path).mkdirs() || fileOf(path).isDirectory();
  }

  @Override
  public void setWorkingDirectory(Path path) {
    throw new UnsupportedOperationException("every path is absolute");
  }

  @Override
  public Path getWorkingDirectory() {
    return new Path(uri + "/");
  }

  private static final class Download extends FSInputStream {
    private final byte[] bytes;
    private int position;

    Download(byte[] bytes) {
      this.bytes = bytes;
    }

    @Override
    public void seek(long target) throws IOException {
      if (target < 0 || target > bytes.length) {
        throw new EOFException("cannot seek to " + target + " of " + bytes.length);
      }
      position = (int) target;
    }

    @Override
    public long getPos() {
      return position;
    }

    @Override
    public boolean seekToNewSource(long target) {
      return false;
    }

    @Override
    public int available() {
      return bytes.length - position;
    }

    @Override
    public int read() {
      return available() > 0 ? bytes[position++] & 0xff : -1;
    }

    @Override
    public int read(byte[] into, int offset, int length) {
      int count = Math.min(length, available());
      System.arraycopy(bytes, position, into, offset, count);
      position += count;
      return count == 0 && length > 0 ? -1 : count;
    }
  }
}
