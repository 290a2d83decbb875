"""Train a perceptron on scikit-learn's handwritten digits, and look at what the compiler made of it."""

import numpy as np
from sklearn.datasets import load_digits

import graphc
from graphc import nn, static

images, labels = load_digits(return_X_y=True)
images, held_out = (images / 16).astype("float32"), np.arange(len(labels)) % 4 == 0

graphc.enable_static()
graphc.seed(0)
x = static.data("x", [-1, 64], "float32")
y = static.data("y", [-1], "int64")
logits = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))(x)
loss = nn.functional.cross_entropy(logits, y)
test_program = static.default_main_program().clone(for_test=True)
graphc.optimizer.Adam(learning_rate=0.01).minimize(loss)

executor = static.Executor()
executor.run(static.default_startup_program())
rng = np.random.default_rng(0)
for epoch in range(1, 21):
    batches = np.array_split(rng.permutation(np.flatnonzero(~held_out)), 21)
    losses = [executor.run(feed={"x": images[rows], "y": labels[rows]}, fetch_list=[loss])[0] for rows in batches]
    if epoch % 4 == 0:
        print(f"epoch {epoch:2}: loss {np.mean(losses):.4f}")

feed = {"x": images[held_out]}
(scores,) = executor.run(test_program, feed, [logits])
print(f"held-out accuracy: {(scores.argmax(1) == labels[held_out]).mean():.1%}")
print(f"\nThe Program without its optimizer:\n\n{test_program}")
print(
    f"\nIts logits, as fused kernels:\n\n{executor.compile(test_program, feed, [logits]).stages['partition_kernels']}"
)
