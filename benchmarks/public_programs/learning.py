"""Machine learning."""

import numpy as np
from sklearn import datasets
from sources import Call, program


@program("eriklindernoren/ML-From-Scratch")
def mlp(checkout):
    """The demo's network on its share of the digits, for 30 epochs."""
    checkout.skip_init("mlfromscratch.supervised_learning", "mlfromscratch.deep_learning")
    module = checkout.module("mlfromscratch.supervised_learning.multilayer_perceptron")
    x, y = datasets.load_digits(return_X_y=True)
    model = module.MultilayerPerceptron(n_hidden=16, n_iterations=30)
    return Call(type(model).fit, (model, module.normalize(x[:1079]), module.to_categorical(y[:1079])))


@program("eriklindernoren/ML-From-Scratch")
def k_means(checkout):
    """Three blobs, as in the demo, of 300 points in all."""
    checkout.skip_init("mlfromscratch.unsupervised_learning")
    model = checkout.module("mlfromscratch.unsupervised_learning.k_means").KMeans(k=3)
    return Call(type(model).predict, (model, datasets.make_blobs(300, random_state=0)[0]))


@program("rushter/MLAlgorithms")
def decision_tree(checkout):
    """A regression tree of depth 3, on 100 samples."""
    criterion = checkout.module("mla.ensemble.base").mse_criterion
    tree = checkout.module("mla.ensemble.tree").Tree(regression=True, criterion=criterion)
    x, y = datasets.make_regression(100, 4, noise=0.05, random_state=0)
    return Call(type(tree).train, (tree, x, y), {"max_depth": 3})


@program("rushter/MLAlgorithms")
def svm(checkout):
    """The demo's linear machine, on 200 samples, for 5 sweeps."""
    model = checkout.module("mla.svm.svm").SVM(C=0.6, max_iter=5)
    x, y = datasets.make_classification(200, 10, n_informative=5, class_sep=1.75, random_state=0)
    return Call(type(model).fit, (model, x, 2 * y - 1), unsteady=("sv_idx",))  # It counts weights of 1e-19.


@program("ddbourgin/numpy-ml")
def hmm(checkout):
    """The likelihood of 300 observations, under 4 hidden states."""
    checkout.skip_init("numpy_ml", "numpy_ml.utils")
    transitions, emissions, start = (np.random.dirichlet(np.ones(n), rows) for n, rows in ((4, 4), (6, 4), (4, None)))
    model = checkout.module("numpy_ml.hmm.hmm").MultinomialHMM(transitions, emissions, start)
    return Call(type(model).log_likelihood, (model, np.random.randint(6, size=300)))


@program("ddbourgin/numpy-ml")
def gmm(checkout):
    """Three rounds of EM on three blobs, of 100 points in all."""
    checkout.skip_init("numpy_ml", "numpy_ml.utils")
    model = checkout.module("numpy_ml.gmm.gmm").GMM(C=3)
    return Call(type(model).fit, (model, datasets.make_blobs(100, random_state=0)[0]), {"max_iter": 3})


@program("ctgk/PRML")
def logistic_regression(checkout):
    """Newton's method on 5,000 samples of 20 features."""
    model = checkout.module("prml.linear").LogisticRegression()
    x, y = datasets.make_classification(5000, 20, n_informative=10, n_redundant=0, random_state=0)
    return Call(type(model).fit, (model, x, y))


@program("oreilly-japan/deep-learning-from-scratch")
def convnet(checkout):
    """The gradient of chapter 7's network, on 32 digits enlarged to MNIST's size."""
    checkout.module("common")
    network = checkout.module("simple_convnet", "ch07").SimpleConvNet()
    digits = datasets.load_digits()
    images = np.pad(np.kron(digits.images[:32] / 16, np.ones((3, 3))), ((0, 0), (2, 2), (2, 2)))
    return Call(type(network).gradient, (network, images[:, None].astype(np.float32), digits.target[:32]))


@program("jaymody/picoGPT")
def pico_gpt(checkout):
    """The logits of 32 tokens. The weights are random: 4 layers of width 256, and 5,000 words."""
    width, words = 256, 5000

    def weights(*shape):
        return np.random.normal(0, 0.02, shape).astype(np.float32)

    def linear(inputs, outputs):
        return {"w": weights(inputs * width, outputs * width), "b": weights(outputs * width)}

    def norm():
        return {"g": 1 + weights(width), "b": weights(width)}

    blocks = [
        {
            "attn": {"c_attn": linear(1, 3), "c_proj": linear(1, 1)},
            "mlp": {"c_fc": linear(1, 4), "c_proj": linear(4, 1)},
            "ln_1": norm(),
            "ln_2": norm(),
        }
        for _ in range(4)
    ]
    tokens = np.random.randint(words, size=32).tolist()
    args = tokens, weights(words, width), weights(1024, width), blocks, norm(), 4
    return Call(checkout.module("gpt2").gpt2, args, precision=np.float32)  # NumPy 2 widens it in the first attention


@program("JustGlowing/minisom")
def minisom(checkout):
    """A 9 by 9 map of the irises, for 500 steps."""
    x = datasets.load_iris().data
    som = checkout.module("minisom").MiniSom(9, 9, 4, sigma=1.5, random_seed=0)
    return Call(type(som).train, (som, (x - x.mean(0)) / x.std(0), 500))


@program("ShangtongZhang/reinforcement-learning-an-introduction")
def grid_world(checkout):
    """The policy evaluation of the book's figure 4.1."""
    return Call(checkout.module("grid_world", "chapter04").compute_state_value, ())
