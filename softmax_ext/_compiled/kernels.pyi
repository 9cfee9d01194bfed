# What each kernel module offers, in all of its builds. Only type checkers can import this.

from typing import Protocol, overload

from numpy import floating, ndarray

from .descriptors import Cells, ColumnSums, Layer, Metric, Prediction, Rows, Rule, Targets, Totals

class Functions(Protocol):
    def softmax(
        self,
        x: ndarray,
        axis: object,
        temperature: object,
        log: bool,
        where: ndarray | None = ...,
        out: ndarray | None = ...,
    ) -> ndarray: ...
    def logsumexp(
        self,
        x: ndarray,
        axis: object,
        keepdims: bool,
        where: ndarray | None = ...,
        b: ndarray | None = ...,
        return_sign: bool = ...,
    ) -> ndarray | floating | tuple[ndarray | floating, ndarray | floating]: ...
    def information(
        self,
        x: ndarray,
        y: ndarray | None,
        axis: object,
        temperature: object,
        where: ndarray | None,
    ) -> ndarray | floating: ...
    def top_k(
        self, x: ndarray, k: int, axis: int, temperature: object, where: ndarray | None
    ) -> tuple[ndarray, ndarray]: ...
    def backward(
        self,
        grad: ndarray,
        result: ndarray,
        axis: object,
        temperature: object,
        log: bool,
        where: ndarray | None = ...,
        out: ndarray | None = ...,
    ) -> ndarray: ...
    def loss(
        self,
        x: ndarray,
        targets: Targets,
        axis: int,
        *,
        scale: float,
        temperature: object = ...,
        x_is_log: bool = ...,
        where: ndarray | None = ...,
        row_losses: ndarray | None = ...,
        gradient: ndarray | None = ...,
    ) -> floating: ...
    def try_mean_loss(
        self, x: ndarray, labels: object, ignore_index: int, x_is_log: bool, with_gradient: bool
    ) -> floating | tuple[floating, ndarray] | None: ...
    def table_mass(
        self,
        table: ndarray,
        axis: int,
        *,
        sample_weight: ndarray | None = ...,
        class_weight: ndarray | None = ...,
        row_masses: ndarray | None = ...,
    ) -> float: ...

class Linear(Protocol):
    def predict(
        self,
        rows: Rows,
        layer: Layer,
        n_classes: int,
        *,
        what: Prediction,
        out: ndarray,
        offset: ndarray | None = ...,
    ) -> bool: ...
    def loss(
        self,
        rows: Rows,
        targets: Targets,
        layer: Layer,
        n_classes: int,
        *,
        scale: float = ...,
        damping: float = ...,
        cutoff: float = ...,
        accuracy: bool = ...,
        gradient: Layer | None = ...,
        grad_X: ndarray | None = ...,
        row_losses: ndarray | None = ...,
        cache: ndarray | None = ...,
        variances: ndarray | None = ...,
    ) -> Totals: ...
    def curvature(
        self,
        rows: Rows,
        targets: Targets,
        layer: Layer,
        n_classes: int,
        *,
        scale: float,
        damping: float,
        cutoff: float,
        cache: ndarray | None,
        direction: Layer | None,
        out: Layer | None,
    ) -> float: ...
    def train(
        self,
        rows: Rows,
        targets: Targets,
        layer: Layer,
        n_classes: int,
        *,
        rule: Rule,
        metric: Metric | None,
        moments: ndarray,
        steps: ndarray,
        weight_scale: float,
        fit_intercept: bool,
        batch_size: int,
        seed: int | None,
        history: ndarray,
    ) -> bool: ...
    def matmul(self, left: ndarray, right: ndarray, out: ndarray, add: bool = ...) -> ndarray: ...

class Algebra(Protocol):
    def column_sums(self, rows: Rows, weights: ndarray | None, origin: ndarray) -> ColumnSums: ...
    def row_norms(self, rows: Rows, centre: ndarray, scale: ndarray, out: ndarray) -> ndarray: ...
    def run_sums(self, rows: Rows, factors: ndarray, bounds: ndarray) -> ndarray: ...
    def column_scales(self, fields: ndarray, centred: bool, decay: float) -> ndarray: ...
    def absorb_chunk(
        self,
        fields: ndarray,
        mass_before: float,
        sums: ColumnSums,
        origin: ndarray,
        mass: float,
        *,
        centred: bool,
        far: float,
        decay: float,
        single: bool,
        updated: ndarray,
        out: ndarray,
    ) -> tuple[bool, bool, bool]: ...
    def sparse_sharpness(
        self, rows: Rows, weights: ndarray | None, scale: ndarray, n_rounds: int
    ) -> tuple[float, float]: ...
    def transpose_runs(self, rows: Rows, run: int) -> tuple[ndarray, ndarray, ndarray]: ...
    def label_masses(
        self, labels: ndarray, weights: ndarray | None, chosen: ndarray | None, n_classes: int
    ) -> ndarray: ...
    def take_columns(self, rows: Rows, places: ndarray) -> tuple[ndarray, ndarray, ndarray]: ...
    def symmetric(self, upper: ndarray) -> ndarray: ...
    def grams(
        self,
        rows: Rows,
        cache: ndarray,
        pairs: ndarray,
        *,
        norms: ndarray | None = ...,
        row_share: float = ...,
    ) -> ndarray: ...
    def gram(
        self,
        rows: Rows,
        weights: ndarray | None,
        *,
        norms: ndarray | None = ...,
        row_share: float = ...,
    ) -> ndarray: ...
    def draw_cells(
        self,
        cache: ndarray,
        n_rows: int,
        rates: ndarray,
        *,
        norms: ndarray | None,
        floor: float,
        seed: int,
        most: float,
    ) -> Cells | None: ...
    def cell_curvature(
        self, rows: Rows, cells: Cells, n_classes: int, *, direction: ndarray | None, out: ndarray
    ) -> tuple[float, float]: ...
    def cache_of_cells(self, cells: Cells, n_classes: int) -> ndarray: ...
    def through_columns(
        self, rows: Rows, given: ndarray, out: ndarray, *, weights: ndarray | None, back: bool
    ) -> ndarray: ...
    def class_links(self, cache: ndarray, values: ndarray | None) -> ndarray: ...
    def assemble(self, pair_grams: ndarray, n_outputs: int, ridges: ndarray | None) -> ndarray: ...
    @overload
    def factor(
        self, matrices: ndarray, ridge: ndarray | None, free: ndarray, jitter: float
    ) -> ndarray: ...
    @overload
    def factor(
        self,
        matrices: ndarray,
        ridge: ndarray | None,
        free: ndarray,
        jitter: float,
        strict: bool = ...,
    ) -> ndarray | None: ...
    def solve(self, factors: ndarray, free: ndarray, centred: bool, right: ndarray) -> ndarray: ...
    def inverse(self, matrix: ndarray) -> ndarray: ...
    def solve_diagonal(
        self,
        right: ndarray,
        *,
        centroids: ndarray,
        variance: ndarray | None,
        curvature: ndarray,
        ridges: ndarray | None,
        diagonal: ndarray | None,
        centred: bool,
    ) -> ndarray: ...

class Quadratic(Protocol):
    violation: float
    slope: float
    growth: float
    n_products: int
    def minimise(
        self,
        hessian: object,
        *,
        has_intercept: bool,
        accuracy: float,
        most_products: int,
        loadings: ndarray | None = ...,
    ) -> tuple[bool, float]: ...
    def moved(self, share: float) -> ndarray: ...

class Lasso(Protocol):
    COMPONENTS: int
    def copy_columns(self, rows: Rows) -> object: ...
    def from_columns(
        self, x: object, cache: ndarray, lines: ndarray, starts: ndarray
    ) -> object: ...
    def from_matrix(self, whole: ndarray, places: ndarray, starts: ndarray) -> object: ...
    def select(
        self, theta: ndarray, slopes: ndarray, bars: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]: ...
    def quadratic(
        self,
        theta: ndarray,
        gradient: ndarray,
        chosen: tuple[ndarray, ndarray, ndarray],
        terms: ndarray,
        share: float,
        labels: ndarray | None,
    ) -> Quadratic: ...

class Vectors(Protocol):
    def try_step(
        self, rule: Rule, param: ndarray, grad: object, first: object = ..., second: object = ...
    ) -> bool: ...
    def label_mass(self, targets: Targets, n_classes: int) -> float: ...
    def one_hot(self, labels: ndarray, one: ndarray, out: ndarray) -> ndarray: ...
    def dot(self, left: ndarray, right: ndarray) -> float: ...
    def convert(self, array: ndarray) -> ndarray: ...
    def combine(
        self, alpha: float, left: ndarray, beta: float, right: ndarray, out: ndarray
    ) -> ndarray: ...
    def scale_lines(self, values: ndarray, factors: ndarray) -> ndarray: ...
    def total_size(self, values: ndarray) -> float: ...
    def row_peaks(self, values: ndarray) -> ndarray: ...
    def shear(
        self, lines: ndarray, targets: ndarray, sources: ndarray, factors: ndarray
    ) -> ndarray: ...
