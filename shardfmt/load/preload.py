class Preload:
    def __init__(self, reader, ahead, options):
        pass

    def follow(self, plan, step):
        pass
