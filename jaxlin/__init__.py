from jaxlin import features, losses
from jaxlin._model.families import bernoulli, gaussian, huber, laplace, poisson, probit, student_t
from jaxlin._model.likelihood import likelihood
from jaxlin._model.model import Model, Params
from jaxlin._model.objective import objective
from jaxlin._model.prior import gaussian_prior
from jaxlin._solve.descent import descent
from jaxlin._solve.fit import Fit, fit
from jaxlin._solve.minimise import exact, newton
from jaxlin._solve.status import FitWarning, Status
