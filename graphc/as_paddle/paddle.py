"""What `import paddle` finds in a child process. It replaces itself."""

import graphc.as_paddle  # noqa: F401
