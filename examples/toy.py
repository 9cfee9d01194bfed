"""The textbook exercise: eight rows, three classes, one-hot labels, full-batch gradient descent."""

import softmax_ext as sx

X = [[1, 2, 1, 1], [2, 1, 3, 2], [3, 1, 3, 4], [4, 1, 5, 5],
     [1, 7, 5, 5], [1, 2, 5, 6], [1, 6, 6, 6], [1, 7, 7, 7]]  # fmt: skip
Y = sx.one_hot([2, 2, 2, 1, 1, 1, 0, 0])

# history_[i] is measured before update i + 1, so seeing step 2000 takes 2001 epochs.
model = sx.SoftmaxSGD(learning_rate=0.1, epochs=2001, batch_size=None).fit(X, Y)
for step in range(0, 2001, 200):
    loss, accuracy = model.history_["loss"][step], model.history_["accuracy"][step]
    print(f"step {step:4}  loss {loss:.6f}  accuracy {accuracy:.1%}")

queries = [[1, 11, 7, 9], [1, 3, 4, 3], [1, 1, 0, 1]]
for query, p, label in zip(
    queries, model.predict_proba(queries), model.predict(queries), strict=True
):
    print(f"{query}: probabilities {p.round(4).tolist()}, class {label}")
