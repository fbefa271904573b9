cores: all
