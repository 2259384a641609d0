from .model_catalogue import catalogue as catalogue
