"""Can small, deliberate changes to an input fool the model?"""
