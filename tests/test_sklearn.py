import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from torchgeosom import SOM
from torchgeosom.sklearn import GeodesicClusterer, SOMClassifier, SOMEmbedding, SOMRegressor, SOMTransformer


@pytest.mark.parametrize(
    "estimator",
    [SOMTransformer(), SOMClassifier(), SOMRegressor(), SOMEmbedding(), GeodesicClusterer()],
    ids=repr,
)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_in_pipelines():
    x, y = load_iris(return_X_y=True)
    names = load_iris().target_names[y]
    features = make_pipeline(StandardScaler(), SOMTransformer((3, 3)), LogisticRegression(max_iter=999))
    assert cross_val_score(features, x, y).mean() > 0.85
    search = GridSearchCV(make_pipeline(SOMClassifier()), {"somclassifier__shape": [1, (5, 5)]}).fit(x, names)
    assert search.best_params_ == {"somclassifier__shape": (5, 5)}
    assert search.best_score_ > 0.9


def test_the_clusterer_in_a_pipeline():
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), GeodesicClusterer(3))
    assert adjusted_rand_score(y, labels := pipeline.fit_predict(x)) > 0.8
    assert (pipeline.predict_proba(x).argmax(1) == labels).all()


def test_the_estimators_take_every_setting_of_the_map():
    assert set(SOMTransformer().get_params()) ^ set(SOM(1).settings()) == {"random_state", "seed", "device"}


def test_a_learning_metric_gets_the_labels():
    x = np.random.default_rng(0).normal(size=(300, 8))
    y = x[:, 0] > 0
    assert SOMClassifier((3, 3), metric="learning").fit(x, y).score(x, y) > 0.9
    assert SOMTransformer((3, 3), metric="learning").fit(x, y).transform(x).shape == (300, 9)
