from . import plot as plot
from .api.decomposition import decompose as decompose
from .api.latent_time import infer_time as infer_time
from .data.timecourse import TimeCourse as TimeCourse
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .io.timecourse import read as read
